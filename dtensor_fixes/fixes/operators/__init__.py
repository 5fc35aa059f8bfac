"""Single operators that give a wrong value or refuse a placement."""
