site_name: quenched
strict: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Tutorial: index.md
  - Guides:
      - Bring your own loss: own-loss.md
      - Forecast from your data: forecast.md
      - Experiment files: experiments.md
      - Run on a cluster: cluster.md
  - Methods:
      - Training curves: training.md
      - The noise of SGD: noise.md
      - The dynamics engine: dynamics.md
      - Convex estimators: erm.md
      - Temperature and margins: gibbs.md
      - Spectra and random features: features.md
      - Kernels: kernels.md
      - Scaling laws: scaling.md
      - Bayes-optimal inference: bayes.md
      - Reports on a link: hermite.md
      - One large step: one-step.md
      - One-pass SGD: online.md
      - Classical models: classic.md
  - Reference:
      - Conventions: conventions.md
      - Interface: interface.md
      - Architecture: architecture.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - Training curves: benchmarks/training.md
      - Convex estimators: benchmarks/erm.md
      - Bayes-optimal inference: benchmarks/bayes.md
      - Forecasts: benchmarks/forecast.md
      - Least-squares SGD: benchmarks/least-squares.md
      - Feature learning: benchmarks/features.md
      - The simulator: benchmarks/simulation.md
      - Classical models: benchmarks/classic.md
      - Sweeps: benchmarks/sweeps.md
  - Gallery:
      - Overview: gallery/index.md
      - Training curves: gallery/training.md
      - Convex estimators: gallery/erm.md
      - Bayes-optimal inference: gallery/bayes.md
      - Kernels: gallery/kernels.md
      - One large step: gallery/one-step.md
      - Classical models: gallery/classic.md
