"""Share one count of slots, and all that goes with it, between dispatchers, through Valkey."""
