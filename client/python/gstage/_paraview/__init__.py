"""The parts of the ParaView plugin, gstage_paraview.py. Only ParaView's own Python can import them.

`feed` opens steps, and `shown` picks their meshes. `ranks` lets the ranks of a parallel server act
together, and `shares` says what each fetches. `outputs` and `datasets` make VTK's objects of that.
"""
