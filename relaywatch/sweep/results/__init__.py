"""What a sweep found, and its folder."""
