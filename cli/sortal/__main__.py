from sortal.main import main

main()
