from flappy_dqn.main import main

main()
