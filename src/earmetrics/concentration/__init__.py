"""TokenConcentration, of Okabe, Tanaka and Hariyama."""
