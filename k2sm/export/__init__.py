"""The forms of an export, and how one is written, published and read back."""
