"""Helicality, of Yagi and Takamichi."""
