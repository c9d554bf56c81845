"""Element-wise functions, products and calculus."""
