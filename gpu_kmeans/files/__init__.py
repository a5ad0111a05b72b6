"""Reading tables and images as people save them, and writing results safely."""
