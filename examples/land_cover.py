"""Land cover for each pixel of a chunked xarray raster. Pixels without data stay empty.

    python examples/land_cover.py land_cover.png

The scene is generated. A real one, such as `rioxarray.open_rasterio(path, masked=True, chunks=True)`
gives, has the same form: bands x rows x columns, with NaN for no data.
"""

import argparse

import dask
import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from daskforest import RandomForestClassifier

COVERS = {"water": "#3b76af", "woodland": "#2e7d32", "crops": "#d9c55b", "town": "#a1524b"}
BANDS = ["blue", "green", "red", "near infrared"]
REFLECTANCE = np.array([[8, 7, 4, 2], [3, 6, 4, 35], [5, 11, 9, 45], [14, 15, 17, 22]]) / 100
SIZE, CHUNK, N_SURVEYED = 512, 128, 2000


def make_scene(rng: np.random.Generator) -> tuple[xr.DataArray, np.ndarray]:
    """A noisy image whose corner the satellite missed, and each pixel's true cover."""
    truth = gaussian_filter(rng.normal(size=(len(COVERS), SIZE, SIZE)), (0, 18, 18)).argmax(axis=0)
    image = REFLECTANCE.T[:, truth] + rng.normal(0, 0.03, (len(BANDS), SIZE, SIZE))
    coordinates = {"band": BANDS, "y": np.arange(SIZE) * 10, "x": np.arange(SIZE) * 10}
    scene = xr.DataArray(image.astype(np.float32), coordinates).chunk(y=CHUNK, x=CHUNK)
    return scene.where(scene.x + scene.y > 2600), truth


def classify_chunk(chunk: np.ndarray, model: RandomForestClassifier) -> np.ndarray:
    # A forest predicts for any row, even one of NaN, so pixels without data are left out here.
    # In some chunks that leaves no rows, which is fine.
    has_data = ~np.isnan(chunk).all(axis=0)
    cover = np.full(has_data.shape, np.nan, np.float32)
    cover[has_data] = model.predict(chunk[:, has_data].T)
    return cover


def classify(scene: xr.DataArray, model: RandomForestClassifier) -> xr.DataArray:
    """A lazy map with the scene's coordinates and chunks."""
    chunks = scene.transpose("band", "y", "x").chunk(band=-1).data
    shipped = dask.delayed(model)  # in the graph once, and not once for each chunk
    cover = chunks.map_blocks(classify_chunk, shipped, drop_axis=0, meta=np.empty((0, 0), "f4"))
    return xr.DataArray(cover, {"y": scene.y, "x": scene.x}, name="cover")


def main(picture: str) -> None:
    rng = np.random.default_rng(0)
    scene, truth = make_scene(rng)

    rows, columns = xr.DataArray(rng.integers(SIZE, size=(2, N_SURVEYED)), dims=["axis", "pixel"])
    surveyed = scene.isel(y=rows, x=columns).transpose("pixel", "band").to_numpy()
    seen = ~np.isnan(surveyed).all(axis=1)
    model = RandomForestClassifier(50, random_state=0)
    model.fit(surveyed[seen], truth[rows, columns][seen])

    cover = classify(scene, model).compute()
    print(f"{int(cover.isnull().sum()):,} of {cover.size:,} pixels have no data")
    print(f"{float((cover == truth).sum() / cover.count()):.1%} of the others are right")

    figure = Figure((7, 5.5), layout="constrained")
    colours = {
        "cmap": ListedColormap(list(COVERS.values())),
        "vmin": -0.5,
        "vmax": len(COVERS) - 0.5,
    }
    image = cover.plot.imshow(ax=figure.subplots(), **colours)
    image.colorbar.set_ticks(range(len(COVERS)), labels=list(COVERS))
    figure.savefig(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Classify each pixel of a generated raster.")
    parser.add_argument("picture", help="where to draw the map, such as land_cover.png")
    main(parser.parse_args().picture)
