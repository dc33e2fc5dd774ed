package fabric

var IsStopped = isStopped
