//! Graph and distributed graph topologies (section 8.5).

use weft_data::Layout;
use weft_engine::{Blocks, Buffer, Collective};

use super::cartesian::attach;
use super::form::blocking;
use super::prelude::*;

pub fn topo_test(comm: Handle<Comm>, kind: Out<TopologyKind>) -> Result {
    kind.give(comm.get()?.topology.as_deref().map(|topology| match topology {
        Topology::Cartesian(_) => TopologyKind::Cart,
        Topology::Graph(_) => TopologyKind::Graph,
        Topology::Distributed { .. } => TopologyKind::DistGraph,
    }))
}

fn graph(comm: Handle<Comm>) -> Result<&'static Graph> {
    match comm.get()?.topology.as_deref() {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(comm.parameter.is(Class::Topology, "not a graph")),
    }
}

/// A graph, and whether this rank is in it.
fn describe(comm: &Comm, nodes: Int, index: Array<Int>, edges: Array<Int>) -> Result<(Graph, bool)> {
    let nodes = nodes.below(comm.size() + 1, Class::Arg)?;
    let index = index.read_with(nodes as usize, |end| Ok(end.length()? as u32))?;
    if !index.is_sorted() {
        fail!(Arg, "index decreases");
    }
    let edges = edges.read_with(index.last().map_or(0, |&end| end as usize), |node| node.rank(nodes))?;
    Ok((Graph { index, edges }, comm.rank() < nodes))
}

pub fn graph_create(
    comm: Handle<Comm>,
    nodes: Int,
    index: Array<Int>,
    edges: Array<Int>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    let comm = comm.intra()?;
    let (graph, inside) = describe(comm, nodes, index, edges)?;
    attach(comm, inside.then_some(0), Topology::Graph(graph), out)
}

pub fn graph_map(
    comm: Handle<Comm>,
    nodes: Int,
    index: Array<Int>,
    edges: Array<Int>,
    rank: Out<Int>,
) -> Result {
    let comm = comm.intra()?;
    rank.give(describe(comm, nodes, index, edges)?.1.then_some(comm.rank()))
}

pub fn graphdims_get(comm: Handle<Comm>, nodes: Out<Int>, edges: Out<Int>) -> Result {
    let graph = graph(comm)?;
    nodes.set(graph.index.len());
    edges.give(graph.edges.len())
}

pub fn graph_get(
    comm: Handle<Comm>,
    most_nodes: Int,
    most_edges: Int,
    index: Array<Int>,
    edges: Array<Int>,
) -> Result {
    let graph = graph(comm)?;
    index.write(graph.index.iter().copied().take(most_nodes.length()?))?;
    edges.write(graph.edges.iter().copied().take(most_edges.length()?))
}

fn neighbours(comm: Handle<Comm>, rank: Int) -> Result<&'static [u32]> {
    let graph = graph(comm)?;
    Ok(graph.neighbours(rank.rank(graph.index.len() as u32)?))
}

pub fn graph_neighbors_count(comm: Handle<Comm>, rank: Int, count: Out<Int>) -> Result {
    count.give(neighbours(comm, rank)?.len())
}

pub fn graph_neighbors(comm: Handle<Comm>, rank: Int, most: Int, out: Array<Int>) -> Result {
    out.write(neighbours(comm, rank)?.iter().copied().take(most.length()?))
}

fn is_weighted(weights: Array<Int>) -> bool {
    weights.0.value as isize != weights.0.parameter.abi.unweighted()
}

fn edges(comm: &Comm, count: usize, ranks: Array<Int>, weights: Array<Int>) -> Result<Edges> {
    let ranks = ranks.read_with(count, |rank| rank.rank(comm.size()))?;
    if count > 0 && weights.0.value as isize == weights.0.parameter.abi.weights_empty() {
        return Err(weights.0.parameter.is(Class::Arg, "MPI_WEIGHTS_EMPTY, but there are edges"));
    }
    let weight = |weight: Int| weight.length().map(|weight| weight as i32);
    let weights = if is_weighted(weights) { weights.read_with(count, weight)? } else { vec![1; count] };
    Ok(ranks.into_iter().zip(weights).collect())
}

pub fn dist_graph_create_adjacent(
    comm: Handle<Comm>,
    indegree: Int,
    sources: Array<Int>,
    source_weights: Array<Int>,
    outdegree: Int,
    destinations: Array<Int>,
    destination_weights: Array<Int>,
    info: Handle<Info>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    let (comm, _) = (comm.intra()?, info.optional()?);
    let topology = Topology::Distributed {
        sources: edges(comm, indegree.length()?, sources, source_weights)?,
        destinations: edges(comm, outdegree.length()?, destinations, destination_weights)?,
        weighted: is_weighted(source_weights) && is_weighted(destination_weights),
    };
    attach(comm, Some(0), topology, out)
}

/// Sends each rank its list of edges, and joins the lists received in rank order.
fn deliver(comm: &Comm, mut lists: Vec<Edges>) -> Result<Edges> {
    fn bytes<T>(items: &mut [T]) -> Buffer<'static> {
        // SAFETY: the items are plain numbers, and the collectives below complete before they are used.
        unsafe { Buffer::new(items.as_mut_ptr().cast(), size_of_val(items), &Layout::BYTE) }
    }
    let mut lengths: Vec<_> = lists.iter().map(|list| [list.len()]).collect();
    let first = lengths.as_mut_ptr().cast();
    // SAFETY: as above. The blocks follow each other in `lengths`.
    let receive = Blocks::Even(unsafe { Buffer::new(first, size_of::<usize>(), &Layout::BYTE) });
    blocking(comm, Collective::Alltoall { send: None, receive })?;
    let mut received: Vec<Edges> = lengths.iter().map(|&[length]| vec![(0, 0); length]).collect();
    let [send, receive] =
        [&mut lists, &mut received].map(|lists| lists.iter_mut().map(|list| bytes(list)).collect::<Vec<_>>());
    blocking(
        comm,
        Collective::Alltoall { send: Some(Blocks::Each(&send)), receive: Blocks::Each(&receive) },
    )?;
    Ok(received.concat())
}

pub fn dist_graph_create(
    comm: Handle<Comm>,
    n: Int,
    sources: Array<Int>,
    degrees: Array<Int>,
    destinations: Array<Int>,
    weights: Array<Int>,
    info: Handle<Info>,
    _reorder: bool,
    out: Slot<Comm>,
) -> Result {
    let (comm, _) = (comm.intra()?, info.optional()?);
    let sources = sources.read_with(n.length()?, |rank| rank.rank(comm.size()))?;
    let degrees = degrees.read_with(sources.len(), Int::length)?;
    let ends = edges(comm, degrees.iter().sum(), destinations, weights)?;
    let starts =
        sources.into_iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let mut incoming = vec![Edges::new(); comm.size() as usize];
    let mut outgoing = incoming.clone();
    for (from, (to, weight)) in starts.zip(ends) {
        incoming[to as usize].push((from, weight));
        outgoing[from as usize].push((to, weight));
    }
    let (sources, destinations) = (deliver(comm, incoming)?, deliver(comm, outgoing)?);
    attach(
        comm,
        Some(0),
        Topology::Distributed { sources, destinations, weighted: is_weighted(weights) },
        out,
    )
}

fn distributed(comm: Handle<Comm>) -> Result<(&'static Edges, &'static Edges, bool)> {
    match comm.get()?.topology.as_deref() {
        Some(Topology::Distributed { sources, destinations, weighted }) => {
            Ok((sources, destinations, *weighted))
        }
        _ => Err(comm.parameter.is(Class::Topology, "not a distributed graph")),
    }
}

pub fn dist_graph_neighbors_count(
    comm: Handle<Comm>,
    indegree: Out<Int>,
    outdegree: Out<Int>,
    flag: Out<bool>,
) -> Result {
    let (sources, destinations, weighted) = distributed(comm)?;
    indegree.set(sources.len());
    outdegree.set(destinations.len());
    flag.give(weighted)
}

pub fn dist_graph_neighbors(
    comm: Handle<Comm>,
    most_in: Int,
    sources: Array<Int>,
    source_weights: Array<Int>,
    most_out: Int,
    destinations: Array<Int>,
    destination_weights: Array<Int>,
) -> Result {
    let (incoming, outgoing, weighted) = distributed(comm)?;
    let write = |edges: &Edges, most: Int, ranks: Array<Int>, weights: Array<Int>| {
        let edges = edges.iter().take(most.length()?);
        ranks.write(edges.clone().map(|edge| edge.0))?;
        if weighted && is_weighted(weights) { weights.write(edges.map(|edge| edge.1)) } else { Ok(()) }
    };
    write(incoming, most_in, sources, source_weights)?;
    write(outgoing, most_out, destinations, destination_weights)
}
