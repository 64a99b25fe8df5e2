from snakeline.cli import main

main()
