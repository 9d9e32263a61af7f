"""Model versions and the pointer to the champion."""
