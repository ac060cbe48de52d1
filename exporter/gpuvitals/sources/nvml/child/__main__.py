from gpuvitals.sources.nvml.child.main import main

main()
