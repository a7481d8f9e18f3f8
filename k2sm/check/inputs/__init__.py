"""The batches that an export is checked on."""
