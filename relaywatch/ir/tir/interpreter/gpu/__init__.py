"""What the interpreter needs to simulate a GPU.

All the threads of a block run each statement together, as one batch. That is one of the orders in
which a GPU may run them. Each access is checked against the barriers, so a kernel whose result
could differ in another order is reported, whatever this order gives.
"""
