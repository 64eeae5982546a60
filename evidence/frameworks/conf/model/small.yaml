width: 4
