"""Images in every form that the decoders take."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, PngImagePlugin

ORIENTATION = 0x0112


def picture(width, height, seed=0):
    """Gradients, noise and hard edges, so that every filter tap and every clipping counts."""
    rows, columns = np.mgrid[:height, :width]
    smooth = np.stack(
        [columns * 255 // width, rows * 255 // height, (rows // 5 + columns // 7) % 2 * 255], -1
    )
    noise = np.random.default_rng(seed).integers(-40, 40, smooth.shape)
    return Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8))


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


def exif(orientation, endian=">"):
    data = Image.Exif()
    data.endian = endian
    data[0x010F] = "A camera"
    data[ORIENTATION] = orientation
    return data.tobytes()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def raw_png(width, height, rows, depth=8, colour=2, interlaced=False, after=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows), 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + after + png_chunk(b"IEND", b"")


def png_of(samples, colour, interlaced=False, after=b""):
    """The kinds that Pillow reads but cannot write."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [samples[y::down, x::across] for y, x, down, across in adam7] if interlaced else [samples]
    rows = [row.tobytes() for one in passes for row in one if row.size]
    return raw_png(samples.shape[1], samples.shape[0], rows, 8 * samples.itemsize, colour, interlaced, after)


def every_kind(width, height):
    """Each file's name and bytes."""
    rgb, other = picture(width, height), picture(width, height, 1).rotate(180)
    rgba = Image.merge("RGBA", [*rgb.split(), other.getchannel(2)])
    cmyk = Image.merge("CMYK", [*rgb.split(), other.getchannel(0)])
    wide = np.random.default_rng(0).integers(0, 65536, (height, width, 4)).astype(">u2")
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    inset = Image.new("RGBA", rgb.size)
    inset.paste(rgb.crop((0, 0, 8, 6)), (4, 2))
    gif = saved(rgb, "GIF")
    return {
        "baseline.jpg": saved(rgb, "JPEG"),
        "plain.png": saved(rgb, "PNG"),
        "lossy.webp": saved(rgb, "WEBP"),
        "full-colour.jpg": saved(rgb, "JPEG", subsampling=0, quality=95),
        "half-colour.jpg": saved(rgb, "JPEG", subsampling=1, restart_marker_blocks=2),
        "progressive.jpg": saved(rgb, "JPEG", progressive=True),
        "grey.jpg": saved(rgb.convert("L"), "JPEG"),
        "cmyk.jpg": saved(cmyk, "JPEG"),
        "no-transform.jpg": saved(rgb, "JPEG", keep_rgb=True),
        "long-metadata.jpg": saved(rgb, "JPEG", icc_profile=bytes(70_000), comment=b"\xff\xd9"),
        "trailer.jpg": saved(rgb, "JPEG") + b"A phone's video follows.",
        "stereo.jpg": saved(rgb, "MPO", save_all=True, append_images=[other]),
        "little-endian.jpg": saved(rgb, "JPEG", exif=exif(8, "<")),
        "bad-orientation.jpg": saved(rgb, "JPEG", exif=exif(9)),
        "xmp.jpg": saved(rgb, "JPEG", xmp=xmp),
        **{f"turned-{code}.jpg": saved(rgb, "JPEG", exif=exif(code)) for code in range(1, 9)},
        "alpha.png": saved(rgba, "PNG"),
        "grey.png": saved(rgb.convert("L"), "PNG"),
        "grey-alpha.png": saved(rgba.convert("LA"), "PNG"),
        "one-bit.png": saved(rgb.convert("1"), "PNG"),
        "palette.png": saved(rgb.quantize(200), "PNG", transparency=3),
        "four-bit.png": saved(rgb.quantize(16), "PNG", bits=4),
        "wide.png": png_of(wide[..., :3], 2),
        "wide-alpha.png": png_of(wide, 6, interlaced=True),
        "wide-grey.png": png_of((wide[..., 0] // 128).astype(">u2"), 0),
        "wide-grey-alpha.png": png_of(wide[..., :2], 4),
        "interlaced.png": png_of(np.array(rgb), 2, interlaced=True),
        "animated.png": saved(rgb, "PNG", save_all=True, append_images=[other]),
        "turned.png": saved(rgb, "PNG", exif=exif(6)),
        "turned-late.png": png_of(np.array(rgb), 2, after=png_chunk(b"eXIf", exif(5)[6:])),
        "xmp.png": saved(rgb, "PNG", pnginfo=text),
        "lossless.webp": saved(rgb, "WEBP", lossless=True),
        "palette.webp": saved(rgb.quantize(4).convert("RGB"), "WEBP", lossless=True),
        "alpha.webp": saved(rgba, "WEBP"),
        "lossless-alpha.webp": saved(rgba, "WEBP", lossless=True, exact=True),
        "turned.webp": saved(rgb, "WEBP", exif=exif(7)),
        "animated.webp": saved(rgb, "WEBP", save_all=True, append_images=[other]),
        "inset.webp": saved(inset, "WEBP", save_all=True, append_images=[rgba], lossless=True),
        "interlaced.gif": gif,
        "plain.gif": saved(rgb.quantize(7), "GIF", interlace=False, transparency=2),
        "animated.gif": saved(rgb, "GIF", save_all=True, append_images=[other]),
        "larger-canvas.gif": gif[:6] + struct.pack("<HH", width + 3, height + 2) + gif[10:],
    }
