"""What runs inside the user's process, around the backend."""
