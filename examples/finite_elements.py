"""Heats a ball from a spot inside it, with scikit-fem, and puts each step on the stream "ball"."""

import gstage
import numpy as np
import skfem
from skfem.models.poisson import laplace, mass

STEPS, TIME_STEP = 5, 0.01

ball = skfem.MeshTet.init_ball(3)
basis = skfem.Basis(ball, skfem.ElementTetP1())
capacity = mass.assemble(basis)
system = capacity + TIME_STEP * laplace.assemble(basis)
heating = 100 * np.exp(-8 * ((ball.p.T - (0.3, 0, 0)) ** 2).sum(axis=1))
temperature = basis.zeros()

with gstage.Writer("ball") as writer:
    for number in range(STEPS):
        load = capacity @ (temperature + TIME_STEP * heating)
        temperature = skfem.solve(*skfem.condense(system, load, D=basis.get_dofs()))
        flux = -basis.interpolate(temperature).grad[:, :, 0].T  # It is constant in each cell.
        with writer.step() as step:
            step.put("time", (number + 1) * TIME_STEP)
            if number == 0:
                # scikit-fem has a column for each vertex and cell, and its cells turn either way.
                cells = ball.oriented().t.T
                gstage.mesh.unstructured(step, "ball", ball.p.T, cells, "tet", static=True)
            gstage.mesh.fields(step, "ball", vertex={"T": temperature}, element={"flux": flux})
