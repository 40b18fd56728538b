"""What a policy sees: the frame contract, and screenshots turned into frames.

The client distribution ships this package, so it needs numpy and OpenCV and nothing else.
"""
