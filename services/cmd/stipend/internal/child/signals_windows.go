package child

import "os"

var passedOn = []os.Signal{os.Interrupt}
