"""Recognise the loops of recurrent layers, and write them again in a faster form."""
