from contextlib import contextmanager

from PIL import Image


@contextmanager
def prepared():
    Image.new("RGB", (4, 4)).save("cat.png")
    yield
