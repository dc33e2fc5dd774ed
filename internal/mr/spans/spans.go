// Package spans finds what lies in a range of addresses. It knows nothing of what that is.
package spans

import "iter"

// Span is the addresses from Start up to End.
type Span struct{ Start, End uint64 }

// Overlaps says whether the spans share an address.
func (s Span) Overlaps(other Span) bool { return max(s.Start, other.Start) < min(s.End, other.End) }

// Contains says whether all of other lies in s.
func (s Span) Contains(other Span) bool { return s.Start <= other.Start && other.End <= s.End }

// Intersect returns what two overlapping spans share.
func (s Span) Intersect(other Span) Span {
	return Span{max(s.Start, other.Start), min(s.End, other.End)}
}

// Len returns the number of addresses.
func (s Span) Len() uint64 { return s.End - s.Start }

// Set holds values at spans, which may overlap or be equal. The zero Set is empty.
//
// It is a treap, in which each node knows the highest end below it.
type Set[T any] struct {
	root  *Entry[T]
	added uint64
	count int
}

// Entry is one value in a Set. Its Span must not change.
type Entry[T any] struct {
	Span
	Value T

	left, right *Entry[T]
	// serial orders entries that start together, and gives each its place in the heap.
	serial     uint64
	highestEnd uint64
}

// priority scrambles the serial number, so that the tree is balanced whatever the order of adding.
func (e *Entry[T]) priority() uint64 {
	const oddMultiplier = 0x9e3779b97f4a7c15
	mixed := e.serial * oddMultiplier
	return (mixed ^ mixed>>32) * oddMultiplier
}

func (e *Entry[T]) before(other *Entry[T]) bool {
	return e.Start < other.Start || e.Start == other.Start && e.serial < other.serial
}

func (e *Entry[T]) update() *Entry[T] {
	e.highestEnd = e.End
	if e.left != nil {
		e.highestEnd = max(e.highestEnd, e.left.highestEnd)
	}
	if e.right != nil {
		e.highestEnd = max(e.highestEnd, e.right.highestEnd)
	}
	return e
}

// Len returns the number of entries.
func (s *Set[T]) Len() int { return s.count }

// Add returns a new entry.
func (s *Set[T]) Add(span Span, value T) *Entry[T] {
	s.added++
	s.count++
	entry := &Entry[T]{Span: span, Value: value, serial: s.added, highestEnd: span.End}
	before, after := split(s.root, entry)
	s.root = join(join(before, entry), after)
	return entry
}

// Remove takes out an entry that is in the set.
func (s *Set[T]) Remove(entry *Entry[T]) {
	s.count--
	s.root = remove(s.root, entry)
}

func split[T any](tree, at *Entry[T]) (before, after *Entry[T]) {
	switch {
	case tree == nil:
		return nil, nil
	case tree.before(at):
		tree.right, after = split(tree.right, at)
		return tree.update(), after
	}
	before, tree.left = split(tree.left, at)
	return before, tree.update()
}

func join[T any](before, after *Entry[T]) *Entry[T] {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.priority() > after.priority():
		before.right = join(before.right, after)
		return before.update()
	}
	after.left = join(before, after.left)
	return after.update()
}

func remove[T any](tree, entry *Entry[T]) *Entry[T] {
	switch {
	case tree == entry:
		return join(tree.left, tree.right)
	case entry.before(tree):
		tree.left = remove(tree.left, entry)
	default:
		tree.right = remove(tree.right, entry)
	}
	return tree.update()
}

// Overlapping yields the entries that overlap a span, by their starts. The set must not change meanwhile.
func (s *Set[T]) Overlapping(span Span) iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) { visit(s.root, span, yield) }
}

func visit[T any](tree *Entry[T], span Span, yield func(*Entry[T]) bool) (more bool) {
	if tree == nil || tree.highestEnd <= span.Start {
		return true
	}
	if !visit(tree.left, span, yield) {
		return false
	}
	if tree.Start >= span.End {
		return true
	}
	if tree.Overlaps(span) && !yield(tree) {
		return false
	}
	return visit(tree.right, span, yield)
}

// First returns the lowest entry that overlaps a span, or nil.
func (s *Set[T]) First(span Span) *Entry[T] {
	for entry := range s.Overlapping(span) {
		return entry
	}
	return nil
}
