"""Libraries other than torch."""
