"""What users keep on disk: run folders, corpora, known lists and settings."""
