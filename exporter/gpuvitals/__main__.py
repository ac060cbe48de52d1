from gpuvitals.cli.main import main

main()
