"""Networks, and the model folder that stores them."""
