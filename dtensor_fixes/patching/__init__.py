"""The patch mechanism. It works from records and knows no particular fix."""
