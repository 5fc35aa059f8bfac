"""One subpackage per fix: its record in `__init__.py`, its code in `patch.py`, and `fingerprints.json`.

Records are read without importing torch. A fix's code is imported only once its targets have been recognized.
"""
