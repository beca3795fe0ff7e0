from priceprobe.cli import main

main()
