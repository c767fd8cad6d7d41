"""Steers gstage-steered to a temperature of 50, and then stops it; see docs/steering.md."""

import gstage

TARGET = 50.0

with gstage.Reader("rod") as reader:
    first = reader.next_step()
    with gstage.Writer(first.attrs["steering"], best_effort=True) as steering:
        last = first["T"].max
        for step in reader:
            hottest, power = step["T"].max, step["power"][()]
            if abs(hottest - last) < 0.01:  # The rod has settled at this power.
                with steering.step() as order:
                    order.put("power", round(power * TARGET / hottest, 1))
                    order.put("stop", float(abs(hottest - TARGET) < 0.5))
            last = hottest
print(f"the rod ended at {last:.0f}")
