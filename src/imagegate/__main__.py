from imagegate.cli.program import main

main()
