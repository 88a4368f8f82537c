"""The picture benchmark's scene: a shaded model that turns beside a still panel of text.

Run as a program, it plays the scene on an X display. The top row has the frame's number as a
barcode, and one more bar that each key turns from black to white or back.
"""

import ctypes
import select
import sys
import time

import numpy
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, PANEL_WIDTH = 1280, 720, 400
FRAMES, FRAMES_PER_S = 120, 30
BAR, NUMBER_BARS = 32, 16
_FONT = "DejaVuSansMono.ttf"
_KEY_PRESS, _Z_PIXMAP = 2, 2


def render():
    """Return one turn, as an array of frames in RGB."""
    backdrop = numpy.array(_backdrop())
    points, normals, colours = _knot()
    frames = numpy.empty((FRAMES, HEIGHT, WIDTH, 3), numpy.uint8)
    for number, frame in enumerate(frames):
        turn = _rotation(0.9, 0) @ _rotation(2 * numpy.pi * number / FRAMES, 1)
        facing = normals @ turn.T
        seen = numpy.flatnonzero(facing[:, 2] > -0.05)
        place = points[seen] @ turn.T
        # Of the points that fall on one pixel, the nearest is painted last.
        order = numpy.argsort(place[:, 2])
        place, seen = place[order] * 92, seen[order]
        light = numpy.clip(facing[seen] @ numpy.float32([-0.4, -0.5, 0.77]), 0, 1)[:, None]
        shaded = colours[seen] * (0.2 + 0.8 * light) + 150 * numpy.maximum(light, 0.5) ** 40
        frame[:] = backdrop
        rows = (place[:, 1] + HEIGHT / 2 + BAR / 2).astype(int)
        columns = (place[:, 0] + (WIDTH + PANEL_WIDTH) / 2).astype(int)
        frame[rows, columns] = numpy.minimum(shaded, 255)
    return frames


def _backdrop():
    shades = numpy.linspace((58, 64, 82), (16, 18, 26), HEIGHT).astype(numpy.uint8)
    image = Image.fromarray(numpy.repeat(shades[:, None], WIDTH, axis=1))
    pen, font = ImageDraw.Draw(image), ImageFont.truetype(_FONT, 14)
    pen.rectangle((0, 0, PANEL_WIDTH - 1, HEIGHT), "#f4f4f4")
    for line in range(34):
        text = f"Part {line:02}  radius {line * 37 % 91 / 7:6.3f} mm  mass {line * 53 % 97:2} g"
        pen.text((16, BAR + 8 + 20 * line), text, "#1c1c1c", font)
    return image


def _knot():
    """Return points on a tube around a trefoil knot, with their normals and colours."""
    along = numpy.linspace(0, 2 * numpy.pi, 5200)
    around = numpy.linspace(0, 2 * numpy.pi, 520)[None, :, None]
    radius = 2 + numpy.cos(3 * along) * 0.9
    middle = numpy.stack(
        [radius * numpy.cos(2 * along), radius * numpy.sin(2 * along), numpy.sin(3 * along)], 1
    )

    def unit(vectors):
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)

    forward = unit(numpy.gradient(middle, axis=0))
    side = unit(numpy.cross(forward, (0, 0, 1)))
    normals = side[:, None] * numpy.cos(around)
    normals += numpy.cross(forward, side)[:, None] * numpy.sin(around)
    tint = 160 + 80 * numpy.cos(along[:, None] + (0, 2, 4))
    ribs = 0.85 + 0.15 * numpy.sin(90 * along)[:, None, None] * numpy.sin(8 * around)
    parts = middle[:, None] + 0.52 * normals, normals, tint[:, None] * ribs
    return [part.reshape(-1, 3).astype(numpy.float32) for part in parts]


def _rotation(angle, axis):
    first, second = (index for index in range(3) if index != axis)
    matrix = numpy.eye(3, dtype=numpy.float32)
    matrix[first, first] = matrix[second, second] = numpy.cos(angle)
    matrix[first, second], matrix[second, first] = -numpy.sin(angle), numpy.sin(angle)
    return matrix


def _x(name, *arguments, library=ctypes.CDLL("libX11.so.6")):  # noqa: B008
    """Call Xlib. Its numbers, handles and pointers all fit in a long."""
    function = getattr(library, f"X{name}")
    function.restype = ctypes.c_long
    return function(*map(ctypes.c_long, arguments))


def play(frames):
    """Play until the input closes. The frames wait in the X server, so this costs little."""
    display = _x("OpenDisplay", 0)
    root, pen = _x("DefaultRootWindow", display), _x("DefaultGC", display, 0)
    window = _x("CreateSimpleWindow", display, root, 0, 0, WIDTH, HEIGHT, 0, 0, 0)
    pixels = numpy.zeros((HEIGHT, WIDTH, 4), numpy.uint8)
    layout = _x("DefaultVisual", display, 0), 24, _Z_PIXMAP, 0, pixels.ctypes.data
    image = _x("CreateImage", display, *layout, WIDTH, HEIGHT, 32, 0)
    pixmaps = [_x("CreatePixmap", display, root, WIDTH, HEIGHT, 24) for _ in frames]
    for pixmap, frame in zip(pixmaps, frames):
        pixels[:, :, 2::-1] = frame
        _x("PutImage", display, pixmap, pen, image, 0, 0, 0, 0, WIDTH, HEIGHT)
    _x("SetWindowBackgroundPixmap", display, window, pixmaps[0])
    _x("SetGraphicsExposures", display, pen, 0)
    _x("SelectInput", display, window, 1)
    _x("MapWindow", display, window)
    _x("Sync", display, 0)
    print("playing", flush=True)

    def bar(drawable, place, is_white):
        _x("SetForeground", display, pen, 0xFFFFFF * is_white)
        _x("FillRectangle", display, drawable, pen, PANEL_WIDTH + BAR * place, 0, BAR, BAR)

    event, keys, began, shown = (ctypes.c_int * 48)(), 0, time.monotonic(), -1
    inputs = [sys.stdin, _x("ConnectionNumber", display) & 0xFFFF]
    while True:
        number = int((time.monotonic() - began) * FRAMES_PER_S)
        if number != shown:
            pixmap, shown = pixmaps[number % FRAMES], number
            for place in range(NUMBER_BARS):
                bar(pixmap, place, number >> place & 1)
            bar(pixmap, NUMBER_BARS, keys % 2)
            area = PANEL_WIDTH, 0, WIDTH - PANEL_WIDTH, HEIGHT
            _x("CopyArea", display, pixmap, window, pen, *area, PANEL_WIDTH, 0)
        while _x("Pending", display) & 0xFFFF:
            _x("NextEvent", display, ctypes.addressof(event))
            keys += event[0] == _KEY_PRESS
        wait_s = max(began + (number + 1) / FRAMES_PER_S - time.monotonic(), 0)
        if sys.stdin in select.select(inputs, [], [], wait_s)[0]:
            return


if __name__ == "__main__":
    play(numpy.load(sys.argv[1], mmap_mode="r"))
