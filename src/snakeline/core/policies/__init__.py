"""What the scheduler learns from the work that it sees, and the choices that it makes with that."""
