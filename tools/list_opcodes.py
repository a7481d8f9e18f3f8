"""Write k2sm/code/bytecode/opcodes.json from the interpreters named: list_opcodes.py PYTHON [PYTHON ...]

Each gives the name of every opcode and, from 3.11, the number of empty words that follow it.
Versions that are not named keep their entries.
"""

import json
import subprocess
import sys
from pathlib import Path

ASK = """
import dis, json, sys
caches = getattr(dis, "_inline_cache_entries", {})
if isinstance(caches, list):
    caches = dict(zip(dis.opname, caches))
# These are the interpreter's own, and are never saved.
own = ("INSTRUMENTED", "RESERVED", "INTERPRETER_EXIT", "ENTER_EXECUTOR")
names = {number: name for name, number in dis.opmap.items() if 0 < number < 256 and not name.startswith(own)}
table = {"names": names, "cache_words": {name: count for name, count in caches.items() if count}}
print(json.dumps(["%d.%d" % sys.version_info[:2], table]))
"""

target = Path(__file__).resolve().parents[1] / "k2sm" / "code" / "bytecode" / "opcodes.json"
tables = json.loads(target.read_text()) if target.exists() else {}
tables.update(json.loads(subprocess.check_output([python, "-c", ASK])) for python in sys.argv[1:])
versions = sorted(tables, key=lambda version: [int(part) for part in version.split(".")])
lines = [f'"{version}":{json.dumps(tables[version], separators=(",", ":"), sort_keys=True)}' for version in versions]
target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
