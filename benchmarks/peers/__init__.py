"""What people use today, on our game and our frames."""
