"""What an export is compared with."""
