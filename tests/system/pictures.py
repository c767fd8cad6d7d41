"""Making the figure of `view`, and reading values back from it."""

import numpy as np


def picture(variable=None, key=None, along=None):
    from gstage._picture import Choice, Picture
    from matplotlib.figure import Figure

    figure = Figure()
    return Picture(figure, "s", Choice(variable, key, None, "viridis", along)), figure


def drawn(step, *choice, shift=0, **named):
    """Returns the plot that has the picture."""
    drawing, figure = picture(*choice, **named)
    drawing.shift = shift
    assert drawing.show(step)
    return figure.axes[0]


def shown_at(plot, across, up):
    """The value that matplotlib would report under the pointer, or NaN if the place is blank."""
    from matplotlib.backend_bases import MouseEvent

    event = MouseEvent("motion_notify_event", plot.figure.canvas, 0, 0)
    (event.x, event.y), event.xdata, event.ydata = (
        plot.transData.transform((across, up)),
        across,
        up,
    )
    images = [i for i in plot.images if i.get_window_extent().contains(event.x, event.y)]
    values = (image.get_cursor_data(event) for image in reversed(images))
    return next((float(v) for v in values if v is not None and v is not np.ma.masked), np.nan)
