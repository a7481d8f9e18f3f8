"""The script that loads a file with Keras and runs it, in whichever Python it is given to: `python -u script/`.

It works from Python 2.7 and Keras 1 on, imports nothing of k2sm, and installs nothing. It therefore keeps its own
knowledge of how the Kerases differ, private attributes included.
"""
