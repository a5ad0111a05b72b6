"""Tables: reading them as people save them, choosing their columns, and writing results beside them."""
