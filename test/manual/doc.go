// Package manual runs the commands that the README and the docs show.
package manual
