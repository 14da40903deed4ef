# Detectors and datasets by name. Every function and command that takes a source takes a dataset's name.
# Paths start at this file's folder. Lengths are in mm and energies in keV. docs/catalog.md lists every key.

detectors:
  geant4-camera:
    description: A cMiCE-like camera, simulated with full optics in Geant4
    type: monolithic
    material: LYSO
    attenuation: 0.082
    thickness: 15
    width_x: 50
    width_y: 50
    sensors: {rows: 8, cols: 8, pitch: 6.25, z: 16.5}

  # cmice:
  #   type: monolithic
  #   material: LYSO
  #   thickness: 15
  #   width_x: 50
  #   width_y: 50
  #   sensors: {rows: 8, cols: 8, pitch: 6.08}
  #   masked: [17]                    # channels to leave out; dead ones are also found by themselves

  # tofpet-slab:
  #   type: monolithic
  #   material: LYSO
  #   thickness: 10
  #   channel_map: petsys/map_channel.tsv
  #   module: 0                       # the map's region to pick out of a many-module file

  # block:
  #   type: pixellated
  #   rows: 19
  #   cols: 19

datasets:
  geant4-scan:
    description: 16 x 16 pencil beams on the Geant4 camera
    detector: geant4-camera
    role: scan
    energy: 511
    simulated: true
    files: notebooks/data/geant4/scan.npz

  geant4-flood:
    description: Perpendicular photons over the Geant4 camera's face, with truth
    detector: geant4-camera
    role: flood
    energy: 511
    simulated: true
    files: notebooks/data/geant4/flood.npz

  geant4-slanted:
    description: A beam at 45 degrees on the Geant4 camera, with truth
    detector: geant4-camera
    role: slanted
    energy: 511
    angle: 45
    simulated: true
    files: notebooks/data/geant4/slanted.npz

  sim-scan:
    description: 16 x 16 pencil beams on a simulated camera
    role: scan
    simulate:
      run: scan
      settings: {beams: [16, 16], events: 1000, seed: 1}

  sim-flood:
    description: Perpendicular photons over the simulated camera's face, with truth
    role: flood
    simulate:
      run: flood
      settings: {events: 20000, seed: 2}

  sim-slanted:
    description: A beam at 45 degrees on the simulated camera, with truth
    role: slanted
    simulate:
      run: slanted
      settings: {events: 20000, angle: 45, seed: 3}

  sim-rough-scan:
    description: The simulated scan with two dead channels, a threshold, Lu-176 background and noise triggers
    role: scan
    simulate:
      run: scan
      model: {dead: [19, 42], threshold: 3, background: 0.075, noise_triggers: 0.5}
      settings: {beams: [16, 16], events: 1600, seed: 4}

  module-flood:
    description: The flood image of a simulated 16 x 16 module
    role: flood
    simulate:
      run: module_flood

  module-events:
    description: List-mode events of the same module, with energies
    role: flood
    simulate:
      run: module_events

  module-hard-flood:
    description: A 20 x 20 module with merged edge peaks, weak and dead crystals and a strong warp
    role: flood
    simulate:
      run: module_flood
      model: {rows: 20, cols: 20, layout: 3, light_spread: 0.8, bow: 0.07, rotation: 4, blur: 0.19, weak: 0.03, dead: 0.01}

  sim-scanner:
    description: List-mode events of 24 simulated 10 x 10 modules
    role: flood
    modules: 24
    simulate:
      run: module_events
      model: {rows: 10, cols: 10, weak: 0.004, dead: 0.002}
      settings: {events: 200000}

  # One MATLAB file for each beam position, named ROW03_COL07.mat or 2.026_6.078.mat.
  # cmice-scan:
  #   detector: cmice
  #   role: scan
  #   energy: 511
  #   files: cmice/scan
  #   step: 1.013                     # between rows and columns; names in mm need none
  #   origin: [-23.8, -23.8]          # added to each position, to put 0 at the crystal's centre

  # PETsys coincidences, with a table of the columns file, x and y.
  # tofpet-scan:
  #   detector: tofpet-slab
  #   role: scan
  #   files: petsys/scan/*.ldat
  #   format: petsys-coincidence
  #   positions: petsys/motors.csv

  # A flood image in raw binary.
  # block-flood:
  #   detector: block
  #   role: flood
  #   files: floods/block07.raw
  #   dtype: int32
  #   shape: [512, 512]

  # A whole scanner: one flood for each module.
  # ring:
  #   detector: block
  #   role: flood
  #   modules: floods/ring/*.tif
