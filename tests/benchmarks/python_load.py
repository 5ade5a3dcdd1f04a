"""Keeps Python busy in many different functions. usage: python_load.py SECONDS"""

import ast
import difflib
import json
import pickle
import re
import sys
import time
import zlib
from fractions import Fraction
from pathlib import Path

source = Path(difflib.__file__).read_text()
deadline = time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline:
    compile(ast.unparse(ast.parse(source)), "copy", "exec")
    words = sorted(re.findall(r"\w+", source), key=lambda word: (len(word), word.lower()))
    table = json.loads(json.dumps({word: [n, n / 7, {word: None}] for n, word in enumerate(words)}))
    zlib.compress(pickle.dumps(table))
    difflib.SequenceMatcher(None, words[:900], words[300:1200]).ratio()
    sum(Fraction(1, n) for n in range(1, 600))
