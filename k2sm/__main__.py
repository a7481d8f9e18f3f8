from k2sm.cli import main

main()
