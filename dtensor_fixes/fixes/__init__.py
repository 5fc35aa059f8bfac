"""A folder for each area. Each fix has its record in `__init__.py`, its code in `patch.py`, and `reproduce.py`.

Records are read without importing torch. A fix's code is imported only once its targets have been recognized.
"""
