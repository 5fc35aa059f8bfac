"""What the reproducers share. Each reproducer is in the folder of its fix."""
