#include "kernel.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

namespace {

// A topological order in which each loop is contiguous and starts with its header: Tarjan's components, and then the
// same again within each, less its header.
void sort_into(std::vector<int> &order, const Kernel &kernel, const std::vector<int> &among) {
    const std::set<int> members(among.begin(), among.end());
    constexpr int FINISHED = 1 << 30;
    std::map<int, int> depth;
    std::vector<int> stack;
    std::vector<std::vector<int>> components;
    const std::function<int(int)> visit = [&](int block) {
        if (!members.contains(block)) return FINISHED;
        if (depth.contains(block)) return depth[block];
        const int own = depth[block] = stack.size();
        stack.push_back(block);
        const int reach = std::min({own, visit(kernel.blocks[block].taken), visit(kernel.blocks[block].next)});
        if (reach < own) return reach;
        components.emplace_back(stack.begin() + own, stack.end());
        for (stack.resize(own); int member : components.back()) depth[member] = FINISHED;
        return FINISHED;
    };
    for (int block : among) visit(block);
    for (auto component = components.rbegin(); component != components.rend(); ++component) {
        order.push_back(component->front());
        sort_into(order, kernel, {component->begin() + 1, component->end()});
    }
}

void sort_blocks(Kernel &kernel) {
    std::vector<int> reachable{0}, order;
    std::set<int> seen{NONE, 0};
    for (size_t i = 0; i < reachable.size(); i++)
        for (int next : {kernel.blocks[reachable[i]].taken, kernel.blocks[reachable[i]].next})
            if (seen.insert(next).second) reachable.push_back(next);
    sort_into(order, kernel, reachable);
    std::map<int, int> place{{NONE, NONE}};
    std::vector<BasicBlock> sorted;
    for (int block : order) place[block] = sorted.size(), sorted.push_back(std::move(kernel.blocks[block]));
    for (auto &block : sorted) block.taken = place[block.taken], block.next = place[block.next];
    kernel.blocks = std::move(sorted);
}

void for_each_mention(BasicBlock &block, const std::function<void(int &name, Step *written_by)> &action) {
    const auto mention = [&](int &name, Step *written_by) {
        if (name >= SPECIALS) action(name, written_by);
    };
    for (Step &step : block.steps) {
        mention(step.guard, nullptr);
        for (int &name : step.sources) mention(name, nullptr);
        for (int &name : step.results) mention(name, &step);
    }
    mention(block.condition, nullptr);
}

// LLVM names a new register for every value. With one each, a block's warps would not fit in the host's caches.
void share_registers(Kernel &kernel) {
    struct Use {
        const BasicBlock *block = nullptr;
        bool is_temporary = false;
        int mentions = 0, slot = NONE;
    };
    std::vector<Use> uses(kernel.register_count);
    for (auto &block : kernel.blocks)
        for_each_mention(block, [&](int &name, Step *written_by) {
            Use &use = uses[name];
            if (!use.mentions++) use.block = &block, use.is_temporary = written_by && written_by->guard == NONE;
            use.is_temporary &= use.block == &block;
        });
    int slots = SPECIALS;
    for (auto &[name, value] : kernel.constants) name = uses[name].slot = slots++;
    std::vector<int> spare;
    for (auto &block : kernel.blocks)
        for_each_mention(block, [&](int &name, Step *written_by) {
            Use &use = uses[name];
            if (use.slot == NONE && use.is_temporary && !spare.empty()) use.slot = spare.back(), spare.pop_back();
            if (use.slot == NONE) use.slot = slots++;
            if (written_by) written_by->is_temporary = use.is_temporary && written_by->guard == NONE;
            if (!--use.mentions && use.is_temporary) spare.push_back(use.slot);
            name = use.slot;
        });
    kernel.register_count = slots;
}

}  // namespace

void finish(Kernel &kernel) {
    static uint64_t serials;
    sort_blocks(kernel);
    share_registers(kernel);
    kernel.serial = ++serials;
}
