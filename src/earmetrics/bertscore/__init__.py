"""AudioBERTScore, of Kishi et al."""
