// Package api holds the listings of what programs may rely on, and fails when something leaves one.
package api
