"""A stack's volumes: finding them, renting beside them, making and deleting them."""
