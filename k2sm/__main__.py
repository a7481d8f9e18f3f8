import os
import sys

# `python -m` puts the working folder first, where a pandas.py would be run by TensorFlow's import.
if os.path.isdir(sys.path[0] or ".") and os.path.samefile(sys.path[0] or ".", "."):
    del sys.path[0]

from k2sm.cli import main

main()
